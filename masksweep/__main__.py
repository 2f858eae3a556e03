from masksweep.cli import main

main()
