"""The wire types of each API, to and from the neutral ones in `toolrail.chat`."""
