from salver.cli.main import main

main()
