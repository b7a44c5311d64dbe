from raynot.cli.commands import main

main()
