"""Where and how arrays are computed: compilation, devices, blocks of tables and threads."""
