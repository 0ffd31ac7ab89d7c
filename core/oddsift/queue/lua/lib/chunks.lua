-- A job hash's fields `chunk:PART:INDEX`, which store a large job's content and staged outliers.

local function is_claimed_by(token, key)
  local claim, status = unpack(redis.pcall('HMGET', key, 'claim', 'status'))
  return claim == token and status == 'started'
end

-- `parts` is a set of names. Returns the bytes of the chunks that remain.
local function delete_chunks(key, parts)
  local remaining_bytes = 0
  for _, field in ipairs(redis.call('HKEYS', key)) do
    local part = field:match('^chunk:(%a+):')
    if parts[part] then redis.call('HDEL', key, field)
    elseif part then remaining_bytes = remaining_bytes + redis.call('HSTRLEN', key, field) end
  end
  return remaining_bytes
end
