from dsparity.cli.main import main

main()
