from senone.cli.main import main

main()
