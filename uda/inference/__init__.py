"""A saved model at work: loading, predicting and exporting."""
