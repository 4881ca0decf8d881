-- A plain (updated_at, id) bookmark stands at order 106, and would never see this one.
INSERT INTO orders SELECT 105, 3, 'new', 12999, updated_at FROM orders WHERE id = 106;

UPDATE orders SET status = 'shipped', updated_at = datetime('now') WHERE id = 103;
INSERT INTO orders VALUES (107, 1, 'new', 560, datetime('now'));
UPDATE customers SET city = 'Oslo' WHERE id = 2;
DELETE FROM customers WHERE id = 4;
