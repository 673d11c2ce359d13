from opoo.cli import main

main()
