"""The words and records that results are made of: causes, states, decisions and failures. No I/O."""
