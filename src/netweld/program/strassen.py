"""One level of Strassen's algorithm: seven products of half the size, in place of eight.

A *cell* is two neighbouring rows. Its quarters are the first row's halves and then the second's,
and so are those of its results. The weights' quarters are the halves of a panel's columns, for
the first half of the steps and then for the second.

Sums of quarters round like plain products only among numbers of one size, so all are balanced
first: see `pairs.py`.
"""

# For each product, the signs of the quarters that are added.
SOURCES = (
    (1, 0, 0, 1),
    (0, 0, 1, 1),
    (1, 0, 0, 0),
    (0, 0, 0, 1),
    (1, 1, 0, 0),
    (-1, 0, 1, 0),
    (0, 1, 0, -1),
)
WEIGHTS = (
    (1, 0, 0, 1),
    (1, 0, 0, 0),
    (0, 1, 0, -1),
    (-1, 0, 1, 0),
    (0, 0, 0, 1),
    (1, 1, 0, 0),
    (0, 0, 1, 1),
)
# For each quarter of the results, the signs of the products.
RESULTS = (
    (1, 0, 0, 1, -1, 0, 1),
    (0, 0, 1, 0, 1, 0, 0),
    (0, 1, 0, 1, 0, 0, 0),
    (1, -1, 1, 0, 0, 1, 0),
)
PRODUCTS = len(SOURCES)
