#!lua flags=no-writes
-- uses: ledger
-- Lists the outliers after the id in ARGV[1] without their pixels, up to MAX_ENTRIES or MAX_BYTES.
-- Returns {the stream's length, its oldest id, its newest id, the listed ids, their records}.

local MAX_ENTRIES, MAX_BYTES, PAGE_SIZE = 2048, 4 * 2 ^ 20, get_outlier_page_size(KEY, 32)

local length, ids, records = redis.call('XLEN', KEY.outliers), {}, {}
if length == 0 then return {0, '0-0', '0-0', ids, records} end
local oldest_id = redis.call('XRANGE', KEY.outliers, '-', '+', 'COUNT', 1)[1][1]
local newest_id = redis.call('XREVRANGE', KEY.outliers, '+', '-', 'COUNT', 1)[1][1]

local cursor, bytes = ARGV[1], 0
while #ids < MAX_ENTRIES and bytes < MAX_BYTES and is_earlier_id(cursor, newest_id) do
  local page = redis.call('XRANGE', KEY.outliers, '(' .. cursor, '+', 'COUNT', PAGE_SIZE)
  for _, entry in ipairs(page) do
    local fields = parse_pairs(entry[2])
    cursor, bytes = entry[1], bytes + #(fields.pixels or '')
    ids[#ids + 1], records[#records + 1] = cursor, fields.outlier or ''
  end
end
return {length, oldest_id, newest_id, ids, records}
