-- Every change to the store. A script runs alone and is logged whole, so each is atomic.
--
--   tcn:stream:ID   hash: terms, position, answer, trace, notes, recent, model, size, expiry,
--                   owner, era
--   tcn:steps:ID    the mark "s", then a ring in which step t lies at place (t - origin) % window
--   tcn:streams     ids, each scored by a time before which its stream can't expire
--   tcn:ids         the ids that have no owner, all scored 0 so that they sort by name
--   tcn:owned-ids   the same for those that have one
--   tcn:bytes       the sum of the streams' sizes
--   tcn:bytes-held  the same for each owner; and tcn:streams-held, how many streams each has
--   tcn:run         hash: the id, era and is_durable of the server that took the last write
--   tcn:model:ID    a model file
--   tcn:models      their ids, each scored by the last expiry of any stream on it
--
-- No key has a time to live, which keeps them all from the volatile-* eviction policies.
-- `link.py` adds a last line that names the operation. ARGV is three limits, the number of API keys,
-- the lengths of all the items' arguments as uint32, and those arguments end to end.

local ttl, most_streams, most_bytes = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local keys = tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local renewed = string.format('%d', now + ttl)
local models_in_use = {}
local MOST_REPLY, reply_bytes = 2^22, 0

-- As in layout.Outcome.
local MISSING, DONE, TOO_MANY_STREAMS, TOO_MANY_BYTES, NEEDS_MODEL, IN_DOUBT = 0, 1, 2, 3, 4, 5

-- A new era begins whenever acknowledged writes may have been lost: at a failover, and at a restart
-- unless the server synced its log before each answer. A stream of an earlier era is in doubt.
local era
local function current_era()
  if era then return era end
  local info = redis.call('INFO', 'server', 'replication')
  local run = info:match('run_id:(%x+)') .. (info:match('master_replid2:(%x+)') or '')
  local held = redis.call('HMGET', 'tcn:run', 'id', 'era', 'is_durable')
  era = held[2] or ''
  if held[1] ~= run then
    local is_whole = held[3] == '1' and info:find('second_repl_offset:-1', 1, true)
      and redis.call('INFO', 'persistence'):find('aof_enabled:1', 1, true)
    if held[1] and not is_whole then era = run .. renewed end
    redis.call('HSET', 'tcn:run', 'id', run, 'era', era, 'is_durable', '0')
  end
  return era
end

local function owner_of(id)
  return id:match(':(%x+)/') or ''
end

-- As StoreLimits.has_room. `ledger` has what each owner holds.
local function has_room(limit, total, ledger, id, growth)
  if growth <= 0 then return true end
  local share = math.max(1, math.floor(limit / (2 * keys)))
  local kept = (keys - 1) * share
  if kept > 0 and total + growth + kept > limit then
    local held, own = redis.call('HGETALL', ledger), 0
    for at = 1, #held, 2 do
      local amount = tonumber(held[at + 1])
      if held[at] == owner_of(id) then own = amount else kept = kept - math.min(amount, share) end
    end
    kept = own + growth <= share and 0 or math.max(0, kept)
  end
  return total + growth + kept <= limit
end

local function fits(id, growth)
  return has_room(most_bytes, redis.call('GET', 'tcn:bytes') or 0, 'tcn:bytes-held', id, growth)
end

-- A stream from before the ledgers has no `owner`, and is in none.
local function count(id, streams, bytes)
  redis.call('INCRBY', 'tcn:bytes', bytes)
  local owner = redis.call('HGET', 'tcn:stream:' .. id, 'owner')
  if owner and owner ~= '' then
    redis.call('HINCRBY', 'tcn:streams-held', owner, streams)
    redis.call('HINCRBY', 'tcn:bytes-held', owner, bytes)
  end
end

local function size_of(id)
  return tonumber(redis.call('HGET', 'tcn:stream:' .. id, 'size') or 0)
end

local function index_of(id)
  return id:find('/', 1, true) and 'tcn:owned-ids' or 'tcn:ids'
end

local function remove(id)
  count(id, -1, 0 - size_of(id))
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
  reply_bytes = reply_bytes + #ring + #trace + #answer + #(notes or '')
  return {expiry, terms, position, answer, notes or '', trace, recent or '', ring}
end

-- It gives the expiry, unless it refuses.
local function put(id, expiry, of_era, terms, position, answer, notes, trace, recent, ring, size,
    model, file)
  local is_new = not redis.call('ZSCORE', 'tcn:streams', id)
  local open = redis.call('ZCARD', 'tcn:streams')
  if is_new and not has_room(most_streams, open, 'tcn:streams-held', id, 1) then
    return TOO_MANY_STREAMS
  end
  if not fits(id, size - size_of(id)) then return TOO_MANY_BYTES end
  if redis.call('EXISTS', 'tcn:model:' .. model) == 0 then
    if file == '' then return NEEDS_MODEL end
    redis.call('SET', 'tcn:model:' .. model, file)
  end
  remove(id)
  redis.call('HSET', 'tcn:stream:' .. id, 'terms', terms, 'position', position, 'answer', answer,
    'notes', notes, 'trace', trace, 'recent', recent, 'model', model, 'size', size, 'expiry', expiry,
    'owner', owner_of(id), 'era', of_era)
  redis.call('SET', 'tcn:steps:' .. id, ring)
  redis.call('ZADD', 'tcn:streams', expiry, id)
  redis.call('ZADD', index_of(id), 0, id)
  count(id, 1, size)
  models_in_use[model] = true
  return expiry
end

local function create(id, replace, ...)
  if replace == '0' and read(id) ~= MISSING then return MISSING end
  return put(id, renewed, current_era(), ...)
end

local function move(id, expected, ...)
  local held = redis.call('HMGET', 'tcn:stream:' .. id, 'position', 'expiry', 'era')
  if held[1] ~= expected or tonumber(held[2]) <= now then return MISSING end
  return put(id, held[2], held[3] or '', ...)
end

-- Whether a stream is behind where a replica once saw it.
local function has_gone_back(position, seen)
  local life, offset = position:match('^([^ .]+)%S* (%d+) ')
  local seen_life, seen_offset = seen:match('^([^ .]+)%S* (%d+) ')
  return life == seen_life and tonumber(offset) < tonumber(seen_offset)
end

-- An empty `recent` or `terms` leaves that field as it is.
local function append(id, expected, position, answer, notes, trace, recent, growth, place, steps,
    wrapped, terms, breaks, is_stated)
  local stream, ring = 'tcn:stream:' .. id, 'tcn:steps:' .. id
  local held = redis.call('HMGET', stream, 'position', 'expiry', 'model', 'era')
  if held[1] and held[1] ~= expected and has_gone_back(held[1], expected) then
    redis.call('HSET', stream, 'era', 'lost')
  end
  if held[1] ~= expected or tonumber(held[2]) <= now then return MISSING end
  local is_in_doubt = (held[4] or '') ~= current_era()
  if is_in_doubt and is_stated == '0' then return IN_DOUBT end
  if growth ~= '0' then
    if not fits(id, tonumber(growth)) then return TOO_MANY_BYTES end
    count(id, 0, growth)
    redis.call('HINCRBY', stream, 'size', growth)
  end
  if breaks == '1' then redis.call('SET', ring, 's') end
  redis.call('SETRANGE', ring, place, steps)
  if wrapped ~= '' then redis.call('SETRANGE', ring, 1, wrapped) end
  redis.call('HSET', stream, 'position', position, 'answer', answer, 'notes', notes,
    'trace', trace, 'expiry', renewed)
  if recent ~= '' then redis.call('HSET', stream, 'recent', recent) end
  if terms ~= '' then redis.call('HSET', stream, 'terms', terms) end
  if is_in_doubt then redis.call('HSET', stream, 'era', era) end
  models_in_use[held[3]] = true
  return DONE
end

-- The live streams among the next ids, and the last id looked at, unless no more follow it.
local function page(prefix, after, most)
  local index, records = index_of(prefix), {}
  local ids = redis.call('ZRANGE', index, '(' .. prefix .. after, '(' .. prefix .. '\255',
    'BYLEX', 'LIMIT', 0, most + 1)
  for at, id in ipairs(ids) do
    if at > tonumber(most) or reply_bytes > MOST_REPLY then return {records, ids[at - 1]} end
    local expiry, terms, position, answer, notes = unpack(
      redis.call('HMGET', 'tcn:stream:' .. id, 'expiry', 'terms', 'position', 'answer', 'notes'))
    if not expiry then
      redis.call('ZREM', index, id)
    elseif tonumber(expiry) > now then
      records[#records + 1] = {id, expiry, terms, position, answer, notes or ''}
      reply_bytes = reply_bytes + #answer + #(notes or '')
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
  local file = redis.call('GET', 'tcn:model:' .. model)
  reply_bytes = reply_bytes + #(file or '')
  return file or MISSING
end

-- Streams that were stored in format 1 may be in no index of ids, so sweeps go round and fill it in.
local function index_some(cursor, most)
  local following, scored = unpack(redis.call('ZSCAN', 'tcn:streams', cursor, 'COUNT', most))
  for at = 1, #scored, 2 do redis.call('ZADD', index_of(scored[at]), 0, scored[at]) end
  return following
end

-- Appends leave `tcn:streams` alone, to save time, so a stream that is due may have been renewed.
local function sweep(most, cursor, is_durable)
  current_era()
  if redis.call('HGET', 'tcn:run', 'is_durable') ~= is_durable then
    redis.call('HSET', 'tcn:run', 'is_durable', is_durable)
  end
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
  if open == 0 then
    redis.call('UNLINK', 'tcn:bytes', 'tcn:bytes-held', 'tcn:streams-held', 'tcn:ids', 'tcn:owned-ids')
  end
  return {expired, open, #due, index_some(cursor, most)}
end

-- It stops early once the reply is large, and the caller asks again for the rest.
local function for_each_item(operation, width)
  local lengths, content, form = ARGV[5], ARGV[6], '<' .. string.rep('I4', width)
  local results, taken = {}, 0
  for first = 1, #lengths, 4 * width do
    local item = {struct.unpack(form, lengths, first)}
    for index = 1, width do
      item[index], taken = content:sub(taken + 1, taken + item[index]), taken + item[index]
    end
    results[#results + 1] = operation(unpack(item, 1, width))
    if reply_bytes > MOST_REPLY then break end
  end
  for model in pairs(models_in_use) do
    redis.call('ZADD', 'tcn:models', 'GT', renewed, model)
  end
  return {renewed, results}
end
