"""Something for the judged interpreter to do."""
sorted({str(n): n for n in range(50)})
