"""Tables of images and their labels: CSV and its kin, and Parquet."""
