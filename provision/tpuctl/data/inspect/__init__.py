"""`data inspect`: what a data set holds, and whether its manifest is true."""
