"""What the primary does. Each returns the number of its last transaction."""

import io

from lab import Lab


def _loop(first: int, count: int, body: str) -> str:
    return f"""EXECUTE BLOCK AS DECLARE N INTEGER = {first}; BEGIN
                   WHILE (N < {first + count}) DO BEGIN {body}; N = N + 1; END
               END"""


_ORDER = "INSERT INTO ORDERS VALUES (:N, :N, 'order ' || :N)"
_PRODUCTS = 4_000
_ITEM = "INSERT INTO ITEM VALUES (:N, :N, 'item ' || :N)"


def small_transactions(lab: Lab, count: int) -> int:
    return lab.commit(_loop(0, count, f"IN AUTONOMOUS TRANSACTION DO BEGIN {_ORDER}; {_ITEM}; END N = N"))


def children_first(lab: Lab, count: int) -> int:
    """Every child is committed long before its parent."""
    lab.commit(_loop(0, count, f"IN AUTONOMOUS TRANSACTION DO {_ITEM}"))
    return lab.commit(_loop(0, count, f"IN AUTONOMOUS TRANSACTION DO {_ORDER}"))


def all_children_first(lab: Lab, count: int) -> int:
    lab.commit(_loop(0, count, _ITEM))
    return lab.commit(_loop(0, count, _ORDER))


def products(lab: Lab) -> int:
    return lab.commit(_loop(0, _PRODUCTS, "INSERT INTO PRODUCT VALUES (:N, 1000000, 'product ' || :N)"))


def orders(lab: Lab, count: int) -> int:
    """Each is a transaction with an order and ten lines. The order and each line update one of the products."""

    def take(number: int) -> str:
        return f"UPDATE PRODUCT SET STOCK = STOCK - 1 WHERE ID = {product(number)}"

    def product(number: int) -> str:
        return f"MOD((:N * 11 + {number}) * 7919, {_PRODUCTS})"

    lines = (f"INSERT INTO LINE VALUES (:N * 10 + {n}, :N, {product(n)}, 1); {take(n)}" for n in range(10))
    return lab.commit(
        _loop(0, count, f"IN AUTONOMOUS TRANSACTION DO BEGIN {_ORDER}; {'; '.join(lines)}; {take(10)}; END N = N")
    )


def readings(lab: Lab, count: int) -> int:
    return lab.commit(_loop(0, count, "INSERT INTO READING VALUES (:N, :N, 'reading ' || :N)"))


def corrected_readings(lab: Lab) -> int:
    return lab.commit("UPDATE READING SET NUM = NUM + 1")


def small_tables(lab: Lab, count: int) -> int:
    for number in range(count):
        lab.commit(f"CREATE TABLE SMALL{number} (ID INTEGER NOT NULL PRIMARY KEY, NAME VARCHAR(20))")
    return lab.commit(*(f"INSERT INTO SMALL{number} VALUES (1, 'one')" for number in range(count)))


def heartbeat(lab: Lab) -> int:
    return lab.commit("INSERT INTO HEARTBEAT VALUES (1)")


def large_transactions(lab: Lab, rows: int, each: int = 50_000) -> int:
    return [lab.commit(_loop(first, min(each, rows), _ORDER)) for first in range(0, rows, each)][-1]


def large_updates(lab: Lab, rows: int) -> int:
    """A fifth of the changes insert the rows; four transactions then update them all."""
    large_transactions(lab, rows // 5)
    return [lab.commit("UPDATE ORDERS SET NUM = NUM + 1") for _ in range(4)][-1]


def one_huge_transaction(lab: Lab, size: int) -> int:
    """It inserts, then updates and deletes a tenth each, and ends with a row that lacks its parent on the replica."""
    rows = size // 1_350
    return lab.commit(
        _loop(0, rows, "INSERT INTO WIDE VALUES (:N, NULL, LPAD(:N, 1000, 'text '))"),
        "UPDATE WIDE SET TEXT = 'changed' WHERE MOD(ID, 10) = 1",
        "DELETE FROM WIDE WHERE MOD(ID, 10) = 2",
        *_late_parent(),
    )


def one_huge_blob(lab: Lab, size: int) -> int:
    with lab.primary() as primary, primary.cursor() as cursor:
        cursor.execute("INSERT INTO DOCUMENT VALUES (1, NULL, ?)", [io.BytesIO(b"0123456789" * (size // 10))])
        for statement in _late_parent():
            cursor.execute(statement)
        number = primary.main_transaction.info.id
        primary.commit()
    return number


def _late_parent() -> tuple[str, str]:
    return "INSERT INTO ITEM VALUES (1, 1, 'early')", "INSERT INTO ORDERS VALUES (1, 1, 'late')"
