"""The fixed parts of a script. Between any two of its statements, isql's terminator is a semicolon."""

from fbreplay import sql

TRAPS_OFF = "SET DECFLOAT TRAPS TO;\n"
TRAPS_ON = "SET DECFLOAT TRAPS TO Division_by_zero, Invalid_operation, Overflow;\n"


def block(body: str, declarations: str = "") -> str:
    return f"SET TERM ^; EXECUTE BLOCK AS {declarations}BEGIN\n{body}\nEND^ SET TERM ;^\n"


def fail_if(condition: str, reason: str) -> str:
    """A script has no exception of its own to raise, but this error quotes its reason whole."""
    return f"IF ({condition}) THEN EXECUTE STATEMENT RDB$GET_CONTEXT('SYSTEM', {sql.string(f'fbreplay: {reason}')});"


def opening(dialect: int) -> str:
    return (
        "-- Written by fbreplay export. Run it with: isql -nodbtriggers -ch UTF8 -i FILE DATABASE\n"
        f"SET SQL DIALECT {dialect};\n"
        "SET BAIL ON;\n"
        "SET AUTODDL OFF;\n"
    )


def _quoted(name: str, dialect: int) -> str:
    return f"TRIM({name})" if dialect == 1 else f"""'"' || REPLACE(TRIM(TRAILING FROM {name}), '"', '""') || '"'"""


def _note(trigger: str) -> str:
    """The name of the exception that records, in the database itself, that a trigger must be switched on again."""
    return f"'FBREPLAY$OFF_' || HEX_ENCODE(CRYPT_HASH(TRIM(TRAILING FROM {trigger}) USING MD5))"


def triggers_off(dialect: int, *, check_alone: bool) -> str:
    others = "SELECT 1 FROM MON$ATTACHMENTS WHERE MON$SYSTEM_FLAG = 0 AND MON$ATTACHMENT_ID <> CURRENT_CONNECTION"
    check = fail_if(f"EXISTS ({others})", "others are connected, so triggers stay on; see --triggers")
    return block(
        "FOR SELECT RDB$TRIGGER_NAME AS NAME FROM RDB$TRIGGERS WHERE RDB$RELATION_NAME IS NOT NULL\n"
        "  AND COALESCE(RDB$SYSTEM_FLAG, 0) = 0 AND COALESCE(RDB$TRIGGER_INACTIVE, 0) = 0 AS CURSOR T DO BEGIN\n"
        + (f"  {check}\n" if check_alone else "")
        + f"  EXECUTE STATEMENT 'CREATE OR ALTER EXCEPTION ' || {_note('T.NAME')} || ' ''A trigger is off''';\n"
        f"  EXECUTE STATEMENT 'ALTER TRIGGER ' || {_quoted('T.NAME', dialect)} || ' INACTIVE';\nEND"
    )


def triggers_on(dialect: int) -> str:
    return block(
        "FOR SELECT RDB$TRIGGER_NAME AS NAME FROM RDB$TRIGGERS\n"
        f"  JOIN RDB$EXCEPTIONS ON RDB$EXCEPTION_NAME = {_note('RDB$TRIGGER_NAME')} AS CURSOR T DO\n"
        f"  EXECUTE STATEMENT 'ALTER TRIGGER ' || {_quoted('T.NAME', dialect)} || ' ACTIVE';\n"
        "FOR SELECT RDB$EXCEPTION_NAME AS NAME FROM RDB$EXCEPTIONS\n"
        "  WHERE RDB$EXCEPTION_NAME STARTING WITH 'FBREPLAY$OFF_' AS CURSOR E DO\n"
        "  EXECUTE STATEMENT 'DROP EXCEPTION ' || E.NAME;"
    )


def advance_sequence(name: str, low: int, high: int, dialect: int) -> str:
    """Never backwards. A sequence that is not there was dropped, or its creation was rolled back."""
    quoted = sql.quote(name, dialect)
    up, down = (
        sql.string(f"SELECT GEN_ID({quoted}, {pick}({value} - GEN_ID({quoted}, 0), 0)) FROM RDB$DATABASE")
        for pick, value in (("MAXVALUE", high), ("MINVALUE", low))
    )
    return block(
        "FOR SELECT RDB$GENERATOR_INCREMENT FROM RDB$GENERATORS "
        f"WHERE RDB$GENERATOR_NAME = {sql.string(name)} INTO N DO\n"
        f"  EXECUTE STATEMENT (IIF(N > 0, {up},\n    {down})) INTO N;",
        "DECLARE N DOUBLE PRECISION; ",
    )


def need_utf8() -> str:
    charset = "SELECT MON$CHARACTER_SET_ID FROM MON$ATTACHMENTS WHERE MON$ATTACHMENT_ID = CURRENT_CONNECTION"
    return block(fail_if(f"({charset}) <> 4", "this script needs isql -ch UTF8"))


def ddl(text: str) -> str:
    if not any(mark in text for mark in (";", "--")):
        return f"{text};\n"
    end = "^"
    while end in text:
        end += "^" if len(end) < 3 else str(len(end) % 10)
    return f"SET TERM {end};\n{text}\n{end}\nSET TERM ;{end}\n"
