"""Language servers, which tell the model of the errors that an edit introduced."""
