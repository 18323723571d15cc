from wgrt.cli.main import main

main()
