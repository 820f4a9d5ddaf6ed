"""One reader for everybody's logs: files become rows, and rows become turns."""
