"""Two seeded random tests on real servers. See docs/soak.md.

test_seeds.py has concurrent writers on one schema: `workload`, `history` and `relay`.

test_promises.py has random schemas, incidents and commands, and `hunt` plays one seed of it:

- `values`, `schema`, `changes` and `incidents` make up what happens, and `writer` and `pair` carry it out;
- `commands` lists what is then run, and `launcher` runs it;
- `reading` and `timeline` tell what the databases hold, `oracle` has the rules, and `judge` applies them.
"""
