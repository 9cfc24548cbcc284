"""Running verify, and reading what it says."""


def verify(lab, *options, expect=1, **more):
    return lab.json("verify", "--primary", lab.primary_dsn, *options, expect=expect, **more)


def keys(found, section="differences"):
    """Table, kind and key values of each."""
    return sorted(((each["table"], each["kind"], *(each["key"] or {}).values()) for each in found[section]), key=repr)


def lose(lab, *statements):
    """Changes that never reach the replica, though all that was journalled does."""
    lab.unpublished(*statements)
    lab.commit("INSERT INTO HEARTBEAT SELECT -100 - COUNT(*) FROM HEARTBEAT")  # so that there is a control file
    lab.wait_caught_up()


def fix(lab, *options):
    """Fix, see it clean, and prove that replication goes on."""
    done = verify(lab, "--fix", "--yes", *options, expect=0)
    assert done["outcome"] == "fixed"
    assert verify(lab, expect=0)["outcome"] == "equal"
    lab.assert_resumed()
    return done


def rows(count, statement):
    """A block that runs the statement for :I from 1 to `count`."""
    return f"EXECUTE BLOCK AS DECLARE I INTEGER = 0; BEGIN WHILE (I < {count}) DO BEGIN I = I + 1; {statement}; END END"
