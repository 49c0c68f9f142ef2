"""Tables, figures and pages, made from finished run folders alone."""
