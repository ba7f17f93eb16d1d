"""Labels that are masks: pictures, outlines or arrays with a class for each pixel."""
