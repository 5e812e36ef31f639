"""What is kept on disk: runs, studies, comparisons and the cache."""
