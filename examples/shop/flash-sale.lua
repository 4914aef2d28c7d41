-- The visitors of a flash sale on product 1, for wrk.

function init()
  pages = {}
  for id = 1, 1000 do pages[id] = wrk.format("GET", "/products/" .. id) end
  stock = wrk.format("GET", "/products/1/stock")
  front_page = wrk.format("GET", "/")
  order = wrk.format("POST", "/products/1/orders")
end

function request()
  local roll = math.random(100)
  if roll <= 70 then return pages[1] end
  if roll <= 85 then return stock end
  if roll <= 94 then return pages[math.random(#pages)] end
  if roll <= 99 then return front_page end
  return order
end

function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  io.write(string.format("result %d %d %.2f %.2f %d\n",
    summary.requests, summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, errors))
end
