"""What the ready-made statistics, links and models are built with."""
