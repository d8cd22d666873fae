from serwed_jax.cli import main

main()
