"""What a finished run leaves: its result, its predictions, its questions and its audit."""
