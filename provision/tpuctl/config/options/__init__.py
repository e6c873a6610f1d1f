"""The option tables. Flags, variables, file keys, help and reference pages all come from them."""
