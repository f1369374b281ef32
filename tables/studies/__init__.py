"""What studies need of tables and files: their columns as variables, plan files, charts and the report."""
