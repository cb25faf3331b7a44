from narrows.cli import main

main(prog_name="narrows")
