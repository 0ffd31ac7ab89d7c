#!lua flags=no-writes
-- Reads outliers by id, up to MAX_BYTES. ARGV: whether to return the pixels, then the ids.
-- Returns {record, pixels} for each, in order. Both are empty for a deleted outlier.

local MAX_BYTES = 4 * 2 ^ 20

local outliers, bytes = {}, 0
for i = 2, #ARGV do
  local entry = redis.call('XRANGE', KEY.outliers, ARGV[i], ARGV[i])[1]
  local fields = parse_pairs(entry and entry[2] or {})
  outliers[i - 1] = {fields.outlier or '', ARGV[1] == '1' and fields.pixels or ''}
  bytes = bytes + #(fields.pixels or '')
  if bytes > MAX_BYTES then break end
end
return outliers
