"""What makes one program better than another. The search takes the least sum of these costs.

The unit is one comparison, such as `key == query`.
"""

HEAD = 2.0  # besides its conditions
PICK = 0.5  # taking the first or last of the selected positions. Picking by a variable costs it twice
MEAN = 1.0  # a count says the same in whole numbers, which are plainer
MISMATCH = 1.5  # comparing a token with a position is seldom more than a coincidence of small numbers

TEST = 0.8  # of one value, such as `token == 3`
OPERATION = 1.0  # of arithmetic
PRODUCT = 3.0  # it tells most pairs apart, and so would stand in for a table of them by chance
CONSTANT = 0.1
OFFSET = 0.5  # adding a constant
CHOICE = 0.3  # `a if test else b`, besides its parts
TABLE = 1.5
ENTRY = 0.08  # of a table. So a formula beats a table, unless that has only a few entries

# Of one wrong answer. An exception must mend about ten, and a further head about twenty. Errors are counted
# and not averaged, so that a rare answer pays for its rule once the sample has enough of it.
ERROR = 0.2

# Added for a variable that explains none of a head's output. One that explains most is free.
UNSUPPORTED = 2.0
