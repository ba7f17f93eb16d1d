from scripts.reference import FILES, content

for file in FILES:
    file.write_text(content(file), "utf-8")
