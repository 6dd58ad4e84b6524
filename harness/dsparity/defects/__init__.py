"""DeepSpeed's known defects, one folder each under database/, and the matcher that names them. It needs no torch."""
