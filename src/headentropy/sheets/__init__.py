"""Users' own tables: CSV, TSV, JSON Lines, JSON, Parquet and xlsx."""
