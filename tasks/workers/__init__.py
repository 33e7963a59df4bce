"""Code that runs on Ray workers. It reads and writes the store, and never Prefect or MLflow."""
