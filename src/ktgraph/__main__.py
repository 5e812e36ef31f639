from ktgraph.cli import main

main()
