"""Reports, data frames, plots and the command line. Each is imported on demand."""
