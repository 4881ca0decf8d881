lake: ./lake
sources:
  shop:
    url: sqlite:shop.db
    timezone: UTC
    tables:
      orders:
        cursor: [updated_at, id]  # reads only rows at or past the bookmark
      customers: {}               # no cursor, so rows are compared by hash, which also finds deletes
