"""What we store. One module owns both the writer and the reader of each format."""
