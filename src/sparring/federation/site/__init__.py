"""A client's side: training and scoring where its images lie."""
