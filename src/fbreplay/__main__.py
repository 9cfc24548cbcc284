from fbreplay.cli.main import main

main()
