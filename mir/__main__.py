from mir.cli import main

main(prog_name="mir")
