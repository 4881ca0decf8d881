# A definition for a stack, with one table for each way of finding changes. See docs/definition.md.
sources:
  shop:
    url: postgres://tidemark@${SHOP_HOST}:5432/shop
    secret: tidemark/shop
    schedule: rate(15 minutes)
    tables:
      # A column tracks changes. Deletes are found by comparing keys once a day.
      orders:
        cursor: [updated_at, id]
        find_deletes: rate(1 day)
        verify: cron(0 3 ? * SUN *)
        schedule_timezone: Europe/Oslo

      # Rows are only ever added.
      page_views:
        cursor: id
        write: append
        schedule: rate(5 minutes)

      # Large, and no column tracks changes.
      stock:
        table: warehouse.stock
        strategy: xmin

      # Small: every run compares every row.
      countries: {}

      # Some rows and some columns.
      customers:
        columns: [id, country, updated_at, deleted_at]
        filter: NOT is_test_account
        cursor: updated_at
        soft_delete: deleted_at

      # A trigger writes each change of `prices` to this table.
      prices:
        table: audit.price_changes
        cursor: change_id
        key: sku
        operation: op

  # Files that are put under inbox/ in the stack's bucket. See docs/files.md.
  partner:
    files: ./inbox
    tables:
      offers:
        match: offers/**
        key: sku
        order_by: valid_from
        types: {price: "decimal(12,2)"}
