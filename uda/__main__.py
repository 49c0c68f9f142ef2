from uda.commands.main import main

main()
