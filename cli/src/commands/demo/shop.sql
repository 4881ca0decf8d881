CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, city TEXT NOT NULL);
INSERT INTO customers VALUES
    (1, 'Harbour Cafe', 'Bristol'),
    (2, 'North Pier Books', 'Bergen'),
    (3, 'Estuary Cycles', 'Porto'),
    (4, 'Lighthouse Bakery', 'Halifax');

CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL,
    status TEXT NOT NULL,
    total_cents INTEGER NOT NULL,
    updated_at TEXT NOT NULL
);
CREATE INDEX orders_by_change ON orders (updated_at, id);
INSERT INTO orders VALUES
    (101, 1, 'shipped', 4250, datetime('now', '-3 days')),
    (102, 2, 'shipped', 1899, datetime('now', '-2 days')),
    (103, 3, 'paid', 64000, datetime('now', '-1 day')),
    (104, 1, 'paid', 975, datetime('now', '-5 hours')),
    (106, 2, 'new', 3120, datetime('now', '-2 hours'));
