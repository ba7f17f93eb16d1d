"""Each option is declared once, with its type, default, help and check. Nothing here needs torch.

A command's options are one class, made of these groups and its own. Its flags, keywords, TOML keys,
repeating command and reference page all come from that class.
"""
