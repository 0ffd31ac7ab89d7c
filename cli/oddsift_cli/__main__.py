from oddsift_cli.main import main

main()
