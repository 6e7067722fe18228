-- Every change to the store. A script runs alone and is logged whole, so each is atomic.
--
--   tcn:stream:ID   hash: terms, position, answer, trace, notes, recent, model, size, expiry
--   tcn:steps:ID    the mark "s", then a ring in which step t lies at place (t - origin) % window
--   tcn:streams     ids, each scored by a time before which its stream can't expire
--   tcn:ids         the ids that have no owner, all scored 0 so that they sort by name
--   tcn:owned-ids   the same for those that have one
--   tcn:bytes       the sum of the streams' sizes
--   tcn:model:ID    a model file
--   tcn:models      their ids, each scored by the last expiry of any stream on it
--
-- No key has a time to live, which keeps them all from the volatile-* eviction policies.
-- `link.py` adds a last line that names the operation. ARGV is three limits, the lengths of all the
-- items' arguments as uint32, and those arguments end to end.

local ttl, most_streams, most_bytes = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local renewed = string.format('%d', now + ttl)
local models_in_use = {}

-- As in layout.Outcome.
local MISSING, DONE, TOO_MANY_STREAMS, TOO_MANY_BYTES, NEEDS_MODEL = 0, 1, 2, 3, 4

local function fits(growth)
  return growth <= 0 or (redis.call('GET', 'tcn:bytes') or 0) + growth <= most_bytes
end

local function size_of(id)
  return tonumber(redis.call('HGET', 'tcn:stream:' .. id, 'size') or 0)
end

local function index_of(id)
  return id:find('/', 1, true) and 'tcn:owned-ids' or 'tcn:ids'
end

local function remove(id)
  redis.call('DECRBY', 'tcn:bytes', size_of(id))
  redis.call('UNLINK', 'tcn:stream:' .. id, 'tcn:steps:' .. id)
  redis.call('ZREM', 'tcn:streams', id)
  redis.call('ZREM', index_of(id), id)
end

-- A live stream's record; or just DONE, if the caller knows its position already.
local function read(id, known)
  local expiry, position, terms, answer, notes, trace, recent = unpack(redis.call('HMGET',
    'tcn:stream:' .. id, 'expiry', 'position', 'terms', 'answer', 'notes', 'trace', 'recent'))
  if not expiry or tonumber(expiry) <= now then return MISSING end
  if position == known then return DONE end
  local ring = redis.call('GET', 'tcn:steps:' .. id)
  -- Writing to a ring that was evicted pads it with zeros, which must not pass for steps.
  if not ring or ring:sub(1, 1) ~= 's' then return MISSING end
  return {expiry, terms, position, answer, notes or '', trace, recent or '', ring}
end

local function put(id, expiry, terms, position, answer, notes, trace, recent, ring, size, model, file)
  local is_new = not redis.call('ZSCORE', 'tcn:streams', id)
  if is_new and redis.call('ZCARD', 'tcn:streams') >= most_streams then return TOO_MANY_STREAMS end
  if not fits(size - size_of(id)) then return TOO_MANY_BYTES end
  if redis.call('EXISTS', 'tcn:model:' .. model) == 0 then
    if file == '' then return NEEDS_MODEL end
    redis.call('SET', 'tcn:model:' .. model, file)
  end
  remove(id)
  redis.call('HSET', 'tcn:stream:' .. id, 'terms', terms, 'position', position, 'answer', answer,
    'notes', notes, 'trace', trace, 'recent', recent, 'model', model, 'size', size, 'expiry', expiry)
  redis.call('SET', 'tcn:steps:' .. id, ring)
  redis.call('ZADD', 'tcn:streams', expiry, id)
  redis.call('ZADD', index_of(id), 0, id)
  redis.call('INCRBY', 'tcn:bytes', size)
  models_in_use[model] = true
  return DONE
end

local function create(id, replace, ...)
  local live = replace == '0' and read(id) or MISSING
  if live ~= MISSING then return live end
  return put(id, renewed, ...)
end

local function replace(id, expected, renews, ...)
  local held = redis.call('HMGET', 'tcn:stream:' .. id, 'position', 'expiry')
  if held[1] ~= expected or tonumber(held[2]) <= now then return MISSING end
  return put(id, renews == '1' and renewed or held[2], ...)
end

-- An empty `recent` leaves that field as it is.
local function append(id, expected, position, answer, notes, trace, recent, growth, place, steps,
    wrapped)
  local stream = 'tcn:stream:' .. id
  local held = redis.call('HMGET', stream, 'position', 'expiry', 'model')
  if held[1] ~= expected or tonumber(held[2]) <= now then return MISSING end
  if growth ~= '0' then
    if not fits(tonumber(growth)) then return TOO_MANY_BYTES end
    redis.call('INCRBY', 'tcn:bytes', growth)
    redis.call('HINCRBY', stream, 'size', growth)
  end
  redis.call('SETRANGE', 'tcn:steps:' .. id, place, steps)
  if wrapped ~= '' then redis.call('SETRANGE', 'tcn:steps:' .. id, 1, wrapped) end
  redis.call('HSET', stream, 'position', position, 'answer', answer, 'notes', notes,
    'trace', trace, 'expiry', renewed)
  if recent ~= '' then redis.call('HSET', stream, 'recent', recent) end
  models_in_use[held[3]] = true
  return DONE
end

-- The live streams among the next ids, and the last id looked at, unless no more follow it.
local function page(prefix, after, most, most_content)
  local index, records, content = index_of(prefix), {}, 0
  local ids = redis.call('ZRANGE', index, '(' .. prefix .. after, '(' .. prefix .. '\255',
    'BYLEX', 'LIMIT', 0, most + 1)
  for at, id in ipairs(ids) do
    if at > tonumber(most) or content > tonumber(most_content) then return {records, ids[at - 1]} end
    local expiry, terms, position, answer, notes = unpack(
      redis.call('HMGET', 'tcn:stream:' .. id, 'expiry', 'terms', 'position', 'answer', 'notes'))
    if not expiry then
      redis.call('ZREM', index, id)
    elseif tonumber(expiry) > now then
      records[#records + 1] = {id, expiry, terms, position, answer, notes or ''}
      content = content + #answer + #(notes or '')
    end
  end
  return {records, ''}
end

local function delete(id)
  local live = read(id)
  if live ~= MISSING then remove(id) end
  return live
end

local function model_file(model)
  return redis.call('GET', 'tcn:model:' .. model) or MISSING
end

-- Replicas that know only format 1 keep no index of ids, so sweeps go round and fill it in.
local function index_some(cursor, most)
  local following, scored = unpack(redis.call('ZSCAN', 'tcn:streams', cursor, 'COUNT', most))
  for at = 1, #scored, 2 do redis.call('ZADD', index_of(scored[at]), 0, scored[at]) end
  return following
end

-- Appends leave `tcn:streams` alone, to save time, so a stream that is due may have been renewed.
local function sweep(most, cursor)
  local due = redis.call('ZRANGE', 'tcn:streams', '-inf', now, 'BYSCORE', 'LIMIT', 0, most)
  local expired = 0
  for _, id in ipairs(due) do
    local expiry = redis.call('HGET', 'tcn:stream:' .. id, 'expiry')
    if expiry and tonumber(expiry) > now then
      redis.call('ZADD', 'tcn:streams', expiry, id)
    else
      remove(id)
      expired = expired + 1
    end
  end
  for _, model in ipairs(redis.call('ZRANGE', 'tcn:models', '-inf', now, 'BYSCORE')) do
    redis.call('UNLINK', 'tcn:model:' .. model)
    redis.call('ZREM', 'tcn:models', model)
  end
  local open = redis.call('ZCARD', 'tcn:streams')
  if open == 0 then redis.call('UNLINK', 'tcn:bytes', 'tcn:ids', 'tcn:owned-ids') end
  return {expired, open, #due, index_some(cursor, most)}
end

local function for_each_item(operation, width)
  local lengths, content, form = ARGV[4], ARGV[5], '<' .. string.rep('I4', width)
  local results, taken = {}, 0
  for first = 1, #lengths, 4 * width do
    local item = {struct.unpack(form, lengths, first)}
    for index = 1, width do
      item[index], taken = content:sub(taken + 1, taken + item[index]), taken + item[index]
    end
    results[#results + 1] = operation(unpack(item, 1, width))
  end
  for model in pairs(models_in_use) do
    redis.call('ZADD', 'tcn:models', 'GT', renewed, model)
  end
  return {renewed, results}
end
