"""Reading and scaling frames, and which feature came from which column."""
