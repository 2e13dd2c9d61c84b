from streamdistill.cli.app import main

main()
